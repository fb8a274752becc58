"""CSV files of hourly prices, as people save them."""

from tidemill.model.price_files.cells import PriceFileError
from tidemill.model.price_files.reader import PriceFile, read_prices

__all__ = ["PriceFile", "PriceFileError", "read_prices"]
