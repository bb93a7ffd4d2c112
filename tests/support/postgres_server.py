"""A temporary PostgreSQL server on loopback, which a test can stop and restart."""

import os
import shutil
import socket
import subprocess
import tempfile
from glob import glob
from itertools import count

PASSWORD = "Tr0ub4dor" + "-and-3"


def find_postgres_bin_directory():
    """Return the directory of the server binaries, which Debian does not add to PATH, or None."""
    candidates = [shutil.which("initdb"), *sorted(glob("/usr/lib/postgresql/*/bin/initdb"), reverse=True)]
    return next((os.path.dirname(os.path.realpath(path)) for path in candidates if path), None)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class PostgresServer:
    def __init__(self, durable=False):
        self.port = find_free_port()
        self._directory = tempfile.mkdtemp(prefix="error-ledger-postgres-")
        self._data_directory = os.path.join(self._directory, "data")
        self._database_numbers = count()
        # The server refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._directory, self._user)
        self._run_program(
            "initdb",
            "--no-sync",
            "--auth=reject",
            "--username=owner",
            "--encoding=UTF8",
            "--locale=C",
            self._data_directory,
        )
        with open(os.path.join(self._data_directory, "postgresql.conf"), "a") as config_file:
            config_file.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n")
            config_file.write(f"fsync = {durable}\npassword_encryption = 'scram-sha-256'\n")
        with open(os.path.join(self._data_directory, "pg_hba.conf"), "w") as hba_file:
            hba_file.write("host all owner 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n")
        self.start()

    def start(self):
        self._run_program(
            "pg_ctl", "start", "--wait", "-D", self._data_directory, "-l", os.path.join(self._directory, "log")
        )

    def stop(self):
        """Stop immediately, to simulate a crash."""
        self._run_program("pg_ctl", "stop", "--wait", "-D", self._data_directory, "--mode=immediate")

    def close(self):
        try:
            self.stop()
        finally:
            shutil.rmtree(self._directory)

    def build_url(self, database, user_info="owner"):
        return f"postgresql://{user_info}@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        import psycopg  # noqa: PLC0415 (optional dependency)

        name = f"ledger{next(self._database_numbers)}"
        with psycopg.connect(self.build_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.build_url(name)

    def _run_program(self, program, *arguments):
        command = [os.path.join(find_postgres_bin_directory(), program), *arguments]
        subprocess.run(command, user=self._user, cwd=self._directory, check=True, stdout=subprocess.DEVNULL)
