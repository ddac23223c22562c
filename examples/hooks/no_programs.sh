#!/bin/sh
# A gate. It refuses programs for Windows and Linux, and scripts, whatever their names.
case $(head -c 4 | od -An -tx1 | tr -d ' ') in
4d5a* | 7f454c46 | 2321*)
    echo "programs may not be stored in $BATCHVAULT_COLLECTION"
    exit 1
    ;;
esac
