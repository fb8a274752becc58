import operator
import time

from common import adaptive_client, answer
from streamz import Stream

if __name__ == "__main__":
    with adaptive_client():
        source = Stream()
        squares = source.scatter().map(pow, 2)
        totals = squares.accumulate(operator.add).buffer(4).gather().sink_to_list()
        windows = squares.sliding_window(3, return_partial=False).map(sum).gather().sink_to_list()
        for n in range(10):
            source.emit(n)
        while len(totals) < 10:
            time.sleep(0.01)
    answer([totals, windows])
