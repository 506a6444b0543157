"""A script that reads a VTK file from standard input, and writes its arrays to standard output.

`_vtk` runs it. It imports neither skdsf nor numpy, to minimize startup time.
"""

import sys
from typing import Any

READY = b"ready\n"  # a failure before this is written is not caused by the file
READY_WITHOUT_LIMITS = b"ready without limits\n"


def main(file_format: str, max_bytes: int, max_seconds: int) -> None:
    """Write the points, then the offsets and corners of the polygons, then those of the strips."""
    from vtkmodules import vtkCommonCore as core

    if file_format == "xml":
        from vtkmodules.vtkIOXML import vtkXMLPolyDataReader as Reader
    else:
        from vtkmodules.vtkIOLegacy import vtkDataSetReader as Reader

    # VTK raises no errors. It logs them, and continues with partial data.
    log = core.vtkStringOutputWindow()
    core.vtkOutputWindow.SetInstance(log)
    core.vtkLogger.SetStderrVerbosity(core.vtkLogger.VERBOSITY_OFF)
    data, output = sys.stdin.buffer.read(), sys.stdout.buffer
    output.write(READY if _limit_resources(max_bytes, max_seconds) else READY_WITHOUT_LIMITS)
    output.flush()

    reader = Reader()
    reader.ReadFromInputStringOn()
    if file_format == "xml":
        reader.SetInputString(data)
    else:
        reader.SetBinaryInputString(data, len(data))
    reader.Update()
    if log.GetOutput():
        sys.exit(_get_first_message(log.GetOutput()))
    surface = _extract_surface(reader.GetOutput())

    points = core.vtkDoubleArray()
    if surface.GetPoints() is not None:
        points.DeepCopy(surface.GetPoints().GetData())
    arrays = [points]
    for cells in surface.GetPolys(), surface.GetStrips():
        for source in cells.GetOffsetsArray(), cells.GetConnectivityArray():
            arrays.append(core.vtkTypeInt64Array())
            arrays[-1].DeepCopy(source)
    for array in arrays:  # each is its length and then its values, all of eight bytes
        output.write(array.GetNumberOfValues().to_bytes(8, sys.byteorder))
        if array.GetNumberOfValues():
            output.write(memoryview(array))


def _limit_resources(max_bytes: int, max_seconds: int) -> bool:
    """Limit the address space and CPU time. Return whether the platform supports that."""
    try:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash leaves no scan on disk
        resource.setrlimit(resource.RLIMIT_CPU, (max_seconds, max_seconds + 1))
        resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
    except ImportError, OSError, ValueError:
        return False
    return True


def _get_first_message(log: str | bytes) -> str:
    """Return the first message in `log`, without its source location."""
    text = log if isinstance(log, str) else log.decode(errors="replace")
    return text.partition("\n")[2].partition("\n")[0].split("): ", 1)[-1]


def _extract_surface(dataset: Any) -> Any:
    if dataset is not None and dataset.IsA("vtkPolyData"):
        return dataset
    if dataset is None or not dataset.IsA("vtkUnstructuredGrid"):
        sys.exit("the dataset is a volume or a table, not a surface")
    from vtkmodules.vtkFiltersGeometry import vtkGeometryFilter

    boundary = vtkGeometryFilter()
    boundary.SetInputData(dataset)
    boundary.Update()
    return boundary.GetOutput()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
