"""Rates of transcription, splicing and degradation for every experimental design, estimated on plain arrays."""
