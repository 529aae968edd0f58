functions {
  vector rates(real t, vector z, vector p) {
    return [(p[1] - p[2] * z[2]) * z[1], (-p[3] + p[4] * z[1]) * z[2]]';
  }
}
data {
  int N;
  array[N] real ts;
  vector[2] y_init;
  array[N] vector[2] y;
  real rtol, atol;
}
parameters {
  vector<lower=0>[4] theta;
  vector<lower=0>[2] z_init, sigma;
}
model {
  profile("density") {
    array[N] vector[2] z = ode_rk45_tol(rates, z_init, 0, ts, rtol, atol, 20000, theta);
    theta ~ normal([1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]);
    z_init ~ lognormal(log(10), 1);
    sigma ~ lognormal(-1, 1);
    y_init ~ lognormal(log(z_init), sigma);
    for (k in 1:2) y[:, k] ~ lognormal(log(z[:, k]), sigma[k]);
  }
}
