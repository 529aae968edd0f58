data {
  int N, K;
  matrix[N, K] x;
  vector[N] y;
}
parameters {
  real<lower=0> sigma, slab, overall;
  vector<lower=0>[K] local;
  vector[K] z;
}
model {
  vector[K] scale = overall * sigma * local;
  sigma ~ normal(0, 2);
  slab ~ inv_gamma(2, 8);
  overall ~ cauchy(0, 0.002);
  local ~ cauchy(0, 1);
  z ~ std_normal();
  y ~ normal_id_glm(x, 0, z .* scale .* inv_sqrt(1 + square(scale) / slab), sigma);
}
