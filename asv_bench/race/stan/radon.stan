data {
  int N, J;
  array[N] int county_idx;
  vector[N] floor_measure, log_radon;
}
parameters {
  real mu_alpha, mu_beta;
  real<lower=0> sigma_alpha, sigma_beta, sigma_y;
  vector[J] alpha_raw, beta_raw;
}
model {
  vector[J] level = mu_alpha + sigma_alpha * alpha_raw, slope = mu_beta + sigma_beta * beta_raw;
  [mu_alpha, mu_beta] ~ normal(0, 10);
  [sigma_alpha, sigma_beta, sigma_y] ~ std_normal();
  alpha_raw ~ std_normal();
  beta_raw ~ std_normal();
  log_radon ~ normal(level[county_idx] + slope[county_idx] .* floor_measure, sigma_y);
}
