functions {
  vector rates(real t, vector y, vector k) {
    real slow = k[1] * y[1] - k[3] * y[2] * y[3], fast = k[2] * square(y[2]);
    return [-slow, slow - fast, fast]';
  }
}
data {
  int N;
  array[N] real ts;
  vector[3] typical;
  array[N] vector[3] y;
  real rtol, atol;
}
parameters {
  vector<lower=0>[3] k;
  real<lower=0> sigma;
}
model {
  profile("density") {
    array[N] vector[3] z = ode_bdf_tol(rates, [1, 0, 0]', 0, ts, rtol, atol, 20000, k);
    k ~ lognormal(log(typical), 0.5);
    sigma ~ normal(0, 0.2);
    for (j in 1:3) y[:, j] ~ lognormal(log(z[:, j]), sigma);
  }
}
