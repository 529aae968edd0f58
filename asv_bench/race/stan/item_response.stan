data {
  int I, J;
  array[I, J] int y;
}
parameters {
  real<lower=0> sigma_theta, sigma_a, sigma_b;
  real mu_b;
  vector[J] theta;
  vector<lower=0>[I] a;
  vector[I] b;
}
model {
  [sigma_theta, sigma_a, sigma_b] ~ cauchy(0, 2);
  mu_b ~ normal(0, 5);
  theta ~ normal(0, sigma_theta);
  a ~ lognormal(0, sigma_a);
  b ~ normal(mu_b, sigma_b);
  for (i in 1:I) y[i] ~ bernoulli_logit(a[i] * (theta - b[i]));
}
