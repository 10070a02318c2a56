from .paper.model import PaperModel as PaperModel
from .storage import load as load
from .tree.model import TreeModel as TreeModel
