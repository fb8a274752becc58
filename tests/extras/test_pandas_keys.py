import pandas as pd

from tidemill.client.fingerprint.fingerprint import fingerprint


def test_parts_that_pandas_shares_of_its_own_accord_are_no_part_of_a_key():
    one = pd.Series([1.0, 2.0])
    sharing, apart = pd.Series([3.0, 4.0], index=one.index), pd.Series([3.0, 4.0])
    assert fingerprint((one, sharing)).digest == fingerprint((one, apart)).digest
    assert fingerprint((one, one)).digest != fingerprint((one, pd.Series([1.0, 2.0]))).digest
