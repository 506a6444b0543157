"""Writers for meshes, tables and feature arrays."""

from ._csv import write_csv
from ._encoders import MESH_FORMATS, encode_mesh
from ._features import check_export, write_features
from ._inputs import Inputs, get_file_id
from ._meshes import mesh_file_names, write_mesh, write_meshes
from ._paths import write_atomically
from ._transaction import OutputTransaction, check_outputs
