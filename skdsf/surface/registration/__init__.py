"""Non-rigid registration of a template to a located face."""

from ._occlusion import OCCLUDED_SHARE
from ._register import FaceMesh, register_face
from ._sampling import downsample_surface
from ._screening import check_occlusion, describe_occlusion
from ._templates import TemplateLike, convert_mesh, resolve_template
