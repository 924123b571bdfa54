"""`python -m t0x.infer`, the same as `t0x infer`."""

import sys

from t0x.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["infer", *sys.argv[1:]]))
