data {
  int N, M;
  array[M] int one, other;
  array[N] int y;
  vector[N] E;
  real scaling_factor;
}
transformed data {
  vector[N] log_exposure = log(E);
}
parameters {
  real<lower=0, upper=1> share;
  real<lower=0> sigma;
  real level;
  vector[N] smooth, rough;
}
model {
  share ~ beta(0.5, 0.5);
  [sigma, level] ~ std_normal();
  rough ~ std_normal();
  target += -0.5 * dot_self(smooth[one] - smooth[other]);
  target += normal_lupdf(sum(smooth) | 0, 0.001 * N);
  y ~ poisson_log(
    log_exposure + level + sigma * sqrt(share / scaling_factor) * smooth + sigma * sqrt(1 - share) * rough
  );
}
