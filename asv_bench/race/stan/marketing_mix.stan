data {
  int N, C, L, K;
  array[C] matrix[N, L] lagged;
  matrix[N, K] waves;
  vector[N] y;
}
transformed data {
  vector[L] lags = linspaced_vector(L, 0, L - 1);
}
parameters {
  real intercept_contribution;
  vector<lower=0, upper=1>[C] adstock_alpha;
  vector<lower=0>[C] saturation_lam, saturation_beta;
  vector[K] gamma_fourier;
  real<lower=0> y_sigma;
}
model {
  vector[N] sales = rep_vector(intercept_contribution, N);
  for (c in 1:C) {
    vector[L] carry = softmax(log(adstock_alpha[c]) * lags);
    sales += saturation_beta[c] * tanh(lagged[c] * (0.5 * saturation_lam[c] * carry));
  }
  [intercept_contribution, y_sigma] ~ normal(0, 2);
  adstock_alpha ~ beta(1, 3);
  saturation_lam ~ gamma(3, 1);
  saturation_beta ~ normal(0, 2);
  gamma_fourier ~ double_exponential(0, 1);
  y ~ normal_id_glm(waves, sales, gamma_fourier, y_sigma);
}
