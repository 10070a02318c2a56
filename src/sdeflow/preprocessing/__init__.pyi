from .derived import read_preprocessed as read_preprocessed
from .embedding import ensure_embedding as ensure_embedding
from .pipeline import prepare_counts as prepare_counts
from .pipeline import preprocess as preprocess
