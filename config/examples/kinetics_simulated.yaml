# A simulated pulse series, in cells that move along a path. It needs no network:
#   sdeflow run config/examples/kinetics_simulated.yaml --out results

studies:
  - name: simulated_labelling
    simulate: {kind: labelling, experiment_type: kin, n_genes: 150, expression: [3, 30], spread: 1.0, speed: 0.02}
    clusters: clusters
    transitions:
      - [Early, Middle]
      - [Middle, Late]
    kinetics: {experiment_type: kin, tkey: time}
