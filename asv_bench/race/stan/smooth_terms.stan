functions {
  // The basis of hats, with the two running sums of the bends folded in.
  matrix bent_hats(vector x, int K) {
    matrix[rows(x), K] hats;
    matrix[K, K] ramps;
    for (k in 1:K) {
      for (n in 1:rows(x)) hats[n, k] = fmax(0, 1 - abs(x[n] * (K - 1) - (k - 1)));
      for (j in 1:K) ramps[k, j] = max(0, k - j + 1);
    }
    return hats * ramps;
  }
}
data {
  int N;
  vector[N] x, y;
}
transformed data {
  matrix[N, 30] mean_basis = bent_hats(x, 30);
  matrix[N, 12] spread_basis = bent_hats(x, 12);
}
parameters {
  real<lower=0> mean_scale, spread_scale;
  real mean_level, spread_level;
  vector[30] mean_bends;
  vector[12] spread_bends;
}
model {
  [mean_scale, spread_scale] ~ std_normal();
  [mean_level, spread_level] ~ normal(0, 2);
  mean_bends ~ std_normal();
  spread_bends ~ std_normal();
  y ~ normal_id_glm(
    mean_basis, mean_level, mean_scale * mean_bends, exp(spread_level + spread_basis * (spread_scale * spread_bends))
  );
}
