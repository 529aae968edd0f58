data {
  int N, G;
  array[N] int subject;
  vector[N] x, y;
  real intercept_mean, intercept_sd, slope_sd, level_scale, trend_scale, sigma_scale;
}
transformed data {
  matrix[N, 1] centred = to_matrix(x - mean(x));
}
parameters {
  real Intercept, days;
  real<lower=0> sigma, level_sigma, trend_sigma;
  vector[G] level_offset, trend_offset;
}
model {
  vector[G] level = Intercept + level_sigma * level_offset, trend = trend_sigma * trend_offset;
  Intercept ~ normal(intercept_mean, intercept_sd);
  days ~ normal(0, slope_sd);
  sigma ~ student_t(4, 0, sigma_scale);
  level_sigma ~ normal(0, level_scale);
  trend_sigma ~ normal(0, trend_scale);
  level_offset ~ std_normal();
  trend_offset ~ std_normal();
  y ~ normal_id_glm(centred, level[subject] + trend[subject] .* x, [days]', sigma);
}
