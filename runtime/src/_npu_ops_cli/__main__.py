import sys

from _npu_ops_cli import main

sys.exit(main())
