# Try this config with `sdeflow check config.yaml`, then run it with `sdeflow run config.yaml --out results`.
# Paths are relative to this file's directory. To use a setting, delete the "# " in front of it.

studies:
  - name: my_study                    # also its directory in the results
    samples: samples.csv              # or, for one input, `counts: my_cells.h5ad`
    # gtf: genes.gtf                  # needed only to count a BAM, or a Cell Ranger or Space Ranger directory

    # Columns and embeddings, from the input or from tables exported by Seurat or scanpy:
    # metadata: [cells.csv, umap.csv] # joined by sample and barcode
    # clusters: cell_type
    # batch: donor                    # by default the samples; false if there are no batches
    # embedding: umap

    # What to analyse:
    # keep_clusters: [Stem, Progenitor, Mature]
    # exclude_cells: doublets.txt     # a file with one name a line, or a list
    # exclude_genes: [Top2a, Mki67]

    # Known steps between clusters. They are scored in the report, and never shown to the fit:
    # transitions: [[Stem, Progenitor], [Progenitor, Mature]]

    preprocess:
      # normalize: $normalize # `paper` for scVelo's size factors, or false if the layers are final
      # min_shared_counts: $min_shared_counts
      # n_top_genes: $n_top_genes
      # n_pcs: $n_pcs
      # n_neighbors: $n_neighbors
      # representation: X_harmony     # your own corrected embedding, in place of the PCA

    fit:
      # model: $model # or `paper`, the published estimator
      # seed: $seed
      # root: Stem                    # the cluster where the process is known to start
      # time: day                     # the column of sampling days or stages
