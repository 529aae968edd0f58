functions {
  // The log odds that a site is occupied although every visit found nothing.
  vector overlooked(vector prior_odds, vector b, matrix wind) {
    return prior_odds - log1p_exp(b[1] + b[2] * wind) * ones_vector(cols(wind));
  }
}
data {
  int N, V, F;
  array[F] int found;
  array[N - F] int blank;
  vector[N] forest;
  matrix[N, V] wind;
  array[N, V] int seen;
}
transformed data {
  matrix[F, 1] found_forest = to_matrix(forest[found]);
  matrix[F * V, 1] found_wind = to_matrix(to_vector(wind[found]'));
  array[F * V] int found_seen = to_array_1d(seen[found]);
  array[F] int sure = ones_int_array(F);
  vector[N - F] blank_forest = forest[blank];
  matrix[N - F, V] blank_wind = wind[blank];
}
parameters {
  vector[2] a, b;
}
model {
  vector[N - F] prior_odds = a[1] + a[2] * blank_forest;
  a ~ normal(0, 2);
  b ~ normal(0, 2);
  sure ~ bernoulli_logit_glm(found_forest, a[1], a[2:2]);
  found_seen ~ bernoulli_logit_glm(found_wind, b[1], b[2:2]);
  target += log1p_exp(overlooked(prior_odds, b, blank_wind)) - log1p_exp(prior_odds);
}
generated quantities {
  array[N] int present;
  int occupied = F;
  for (k in 1:F) present[found[k]] = 1;
  {
    vector[N - F] odds = overlooked(a[1] + a[2] * blank_forest, b, blank_wind);
    for (k in 1:(N - F)) {
      present[blank[k]] = bernoulli_logit_rng(odds[k]);
      occupied += present[blank[k]];
    }
  }
}
