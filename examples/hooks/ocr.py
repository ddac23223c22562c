"""A processor. It reads a picture on standard input, and prints its text as {"text": ...}. It needs tesseract."""

import json
import subprocess

# Given anything but a picture, tesseract reads it as a list of files and URLs to open. `types` in hooks.toml rules
# that out, since a file's type comes from its content.
recognised = subprocess.run(["tesseract", "stdin", "stdout"], stdout=subprocess.PIPE, check=True).stdout
# A phrase is found across line breaks only if those are spaces.
print(json.dumps({"text": " ".join(recognised.decode().split())}))
