exports_files(glob(["*.lds"]))
