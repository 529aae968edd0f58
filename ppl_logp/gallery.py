"""The data files of PyMC's example gallery."""

from io import BytesIO
from urllib.parse import quote

_FOLDER = "https://raw.githubusercontent.com/pymc-devs/pymc-examples/main/examples/data/"
_PATIENCE_SECONDS = 60


def get_data(filename: str) -> BytesIO:
    """Download `filename`, such as "radon.csv", from PyMC's gallery on GitHub, for `pandas.read_csv`."""
    from urllib.request import urlopen

    url = _FOLDER + quote(filename)
    try:
        with urlopen(url, timeout=_PATIENCE_SECONDS) as response:
            return BytesIO(response.read())
    except OSError as error:
        raise OSError(f"get_data could not download {filename!r} from {url}: {error}") from error
