// The sum over a site's animals runs from its largest count to 29 more, beyond which the terms are negligible.
data {
  int N, V;
  array[N, V] int counts;
}
transformed data {
  int K = 30, total = sum(to_array_1d(counts));
  vector[K] extra = linspaced_vector(K, 0, K - 1);
  array[N] int most;
  matrix[N, K] ways;
  for (i in 1:N) {
    most[i] = max(counts[i]);
    for (k in 1:K) {
      real ways_here = -lgamma(most[i] + k);
      for (v in 1:V) ways_here += lchoose(most[i] + k - 1, counts[i, v]);
      ways[i, k] = exp(ways_here);
    }
  }
  int least = sum(most);
}
parameters {
  real<lower=0> rate;
  real<lower=0, upper=1> detection;
}
model {
  real each = log(rate) + V * log1m(detection);
  rate ~ gamma(2, 0.2);
  detection ~ beta(2, 2);
  target += total * logit(detection) - N * rate + least * each + sum(log(ways * exp(each * extra)));
}
generated quantities {
  array[N] int animals;
  {
    vector[K] powers = exp((log(rate) + V * log1m(detection)) * extra);
    for (i in 1:N) {
      vector[K] weights = ways[i]' .* powers;
      animals[i] = most[i] + categorical_rng(weights / sum(weights)) - 1;
    }
  }
}
