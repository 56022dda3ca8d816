add_executable(fail_files fail_files.c)
