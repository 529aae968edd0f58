data {
  int N;
  vector[N] dist, arsenic;
  array[N] int switched;
}
transformed data {
  matrix[N, 2] x = append_col(dist / 100, arsenic);
}
parameters {
  real alpha;
  vector[2] beta;
}
model {
  switched ~ bernoulli_logit_glm(x, alpha, beta);
}
