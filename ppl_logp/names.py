"""The names under which variables and dimensions appear in results."""


def result_name(name: str) -> str:
    """xarray and netCDF read "/" as a path, so it becomes the division slash, which looks the same."""
    return name.replace("/", "\N{DIVISION SLASH}")
