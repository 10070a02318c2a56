"""The model of the SDEvelo paper: one lineage, fitted by maximum mean discrepancy."""
