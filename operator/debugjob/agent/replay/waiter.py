"""What a replay's first process becomes once it has gone back. It ends as the process named in a file does."""

import os
import sys

if __name__ == "__main__":
    while True:
        pid, status = os.wait()
        with open(sys.argv[1]) as file:
            if file.read() == str(pid):
                code = os.waitstatus_to_exitcode(status)
                sys.exit(code if code >= 0 else 128 - code)
