"""The figures of the paper, one module per study. `tiles` and `layouts` hold their shared parts."""
