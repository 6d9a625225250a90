import sys

from _mycoll_command import main

if __name__ == "__main__":
    sys.exit(main())
