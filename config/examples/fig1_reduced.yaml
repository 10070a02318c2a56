# Figure 1 for two cores: what docs/leaderboard.md reports. The slower tools run once for each design, at 100 genes.

simulations:
  method_options:
    sdevelo: {nEpochs: 100}
    unitvelo: {MAX_ITER: 4000}
  limits:
    sdevelo: &once {genes: 100, replicates: 1}
    unitvelo: *once
    deepvelo: *once
    velovi: *once
    velovae: *once
    scvelo_dynamical: {genes: 100}
    dynamo: {replicates: 1}
