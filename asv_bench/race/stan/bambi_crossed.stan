data {
  int N, P, I;
  array[N] int person, item, y;
  matrix[N, 1] centred;
  real intercept_sd, slope_sd, person_scale, item_scale;
}
parameters {
  real Intercept, x;
  real<lower=0> person_sigma, item_sigma;
  vector[P] person_offset;
  vector[I] item_offset;
}
model {
  vector[P] ability = Intercept + person_sigma * person_offset;
  vector[I] ease = item_sigma * item_offset;
  Intercept ~ normal(0, intercept_sd);
  x ~ normal(0, slope_sd);
  person_sigma ~ normal(0, person_scale);
  item_sigma ~ normal(0, item_scale);
  person_offset ~ std_normal();
  item_offset ~ std_normal();
  y ~ bernoulli_logit_glm(centred, ability[person] + ease[item], [x]');
}
