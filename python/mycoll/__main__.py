import sys

from mycoll._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
