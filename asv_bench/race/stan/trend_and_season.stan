data {
  int N;
  vector[N] y;
}
transformed data {
  int years = N %/% 12;
}
parameters {
  vector<lower=0>[4] scale;
  real first_slope, first_level;
  vector[N] slope_shock, level_shock;
  matrix[years, 12] season_shock;
  sum_to_zero_vector[12] season;
}
model {
  vector[N] slope = first_slope + scale[1] * cumulative_sum(slope_shock);
  vector[N] level = first_level + cumulative_sum(slope + scale[2] * level_shock);
  matrix[years, 12] pattern;
  for (m in 1:12) pattern[:, m] = season[m] + scale[3] * cumulative_sum(season_shock[:, m]);
  scale ~ normal(0, [0.05, 0.3, 0.1, 1]);
  first_slope ~ normal(0, 0.1);
  first_level ~ normal(0, 5);
  slope_shock ~ std_normal();
  level_shock ~ std_normal();
  to_vector(season_shock) ~ std_normal();
  season ~ std_normal();
  y ~ normal(level + to_vector(pattern'), scale[4]);
}
