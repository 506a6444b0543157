from . import datasets as datasets
from . import ensemble as ensemble
from . import evaluation as evaluation
from . import feature_extraction as feature_extraction
from . import feature_selection as feature_selection
from . import geometry as geometry
from . import io as io
from . import linear_model as linear_model
from . import plotting as plotting
from . import report as report
from . import surface as surface
from .ensemble import DimorphismScore as DimorphismScore
from .ensemble import MaxVoteFusion as MaxVoteFusion
from .ensemble import SDGroupedForest as SDGroupedForest
from .ensemble import SubjectForestClassifier as SubjectForestClassifier
from .feature_extraction import CurveCoordinates as CurveCoordinates
from .feature_extraction import DSFTransformer as DSFTransformer
from .feature_extraction import RadialCurveExtractor as RadialCurveExtractor
from .feature_extraction import check_scans as check_scans
from .feature_selection import CFSSelector as CFSSelector
from .linear_model import SubjectRidgeClassifier as SubjectRidgeClassifier
from .persistence import load_model as load_model
from .persistence import save_model as save_model
from .presets import make_dsf_classifier as make_dsf_classifier
from .surface import Scan as Scan
from .surface import ScanError as ScanError

__version__: str
