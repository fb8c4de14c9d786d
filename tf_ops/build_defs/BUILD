exports_files(["no_exports.lds"])
