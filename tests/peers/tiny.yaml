# Every method on a tiny simulation, with short training. This tests that the adapters run, not their accuracy.

comparison:
  time_limit_minutes: 20
  method_options:
    sdevelo: {nEpochs: 60}
    unitvelo: {MAX_ITER: 200}
    deepvelo: {trainer: {epochs: 20}}
    velovi: {max_epochs: 20}
    velovae: {n_epochs: 20, n_epochs_post: 5, n_refine: 2}

studies:
  - name: tiny
    simulate: {kind: branching, n_cells: 300, n_genes: 60}
    clusters: clusters
    transitions: [[Progenitor, Precursor], [Precursor, Fate A], [Precursor, Fate B]]
    methods:
      [sdevelo, velocyto, scvelo_stochastic, scvelo_dynamical, unitvelo, deepvelo, velovi, dynamo, velovae, monocle]
