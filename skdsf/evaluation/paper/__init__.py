"""The experiments and tables of Xia, Ben Amor and Daoudi."""

from ._protocol import paper_protocol
from ._tables import PaperResults, published_accuracies
