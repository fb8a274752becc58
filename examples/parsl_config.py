"""A Parsl configuration that runs apps on this machine's cores.

parsl-perf --config examples/parsl_config.py --time 10
"""

from parsl import Config

from tidemill.integrations.parsl import TidemillExecutor

config = Config(executors=[TidemillExecutor()], usage_tracking=0)
