functions {
  vector joint(vector y, real weight, real centre, real sigma) {
    return log(weight / sigma) - 0.5 * square((y - centre) / sigma);
  }
}
data {
  int N;
  vector[N] y;
}
parameters {
  simplex[3] weight;
  ordered[3] centre;
  real<lower=0> sigma;
}
model {
  centre ~ normal([-2, 0, 2], 2);
  sigma ~ std_normal();
  target += log_sum_exp(
    log_sum_exp(joint(y, weight[1], centre[1], sigma), joint(y, weight[2], centre[2], sigma)),
    joint(y, weight[3], centre[3], sigma)
  );
}
generated quantities {
  array[N] int label;
  {
    matrix[N, 3] each;
    for (k in 1:3) each[:, k] = joint(y, weight[k], centre[k], sigma);
    for (n in 1:N) label[n] = categorical_logit_rng(each[n]') - 1;
  }
}
