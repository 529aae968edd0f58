functions {
  vector rates(real t, vector y, vector p) {
    real absorbed = p[1] * y[1];
    return [-absorbed, absorbed - p[2] * y[2] / (p[3] + y[2])]';
  }
}
data {
  int S, N;
  array[S] int counts;
  array[N] real ts;
  vector[N] y;
  vector[3] typical;
  real dose, rtol, atol;
}
parameters {
  vector[3] mu;
  vector<lower=0>[3] omega;
  array[S] vector[3] z;
  real<lower=0> sigma;
}
model {
  profile("density") {
    vector[N] amount;
    int done = 0;
    for (s in 1:S) {
      int first = done + 1;
      done += counts[s];
      amount[first:done] = to_vector(
        ode_rk45_tol(rates, [dose, 0]', 0, ts[first:done], rtol, atol, 20000, exp(mu + omega .* z[s]))[:, 2]
      );
      z[s] ~ std_normal();
    }
    mu ~ normal(log(typical), 0.5);
    omega ~ normal(0, 0.3);
    sigma ~ normal(0, 0.3);
    y ~ normal(amount, sigma);
  }
}
