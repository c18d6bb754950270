#!/bin/sh
# Usage: mpirun.sh MPIRUN ARGUMENT...
# Open MPI 4 or 5 for tests: the ranks use shared memory alone, and may outnumber the cores.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm
# No other machine is used, so ssh need not be installed.
export OMPI_MCA_plm_rsh_agent=false PRTE_MCA_plm_ssh_agent=false
# Open MPI leaks, from modules that it has unloaded by the time that ASan looks.
export ASAN_OPTIONS="$ASAN_OPTIONS:detect_leaks=0"
mpirun=$1
shift
set -- "$mpirun" --host localhost:64 --oversubscribe --bind-to none "$@"

# mpirun itself listens on every interface, whatever it is told. So where the system allows it, it
# gets a network that has only loopback. The ioctl is SIOCSIFFLAGS, and brings that up.
loopback='import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
os.execvp(sys.argv[1], sys.argv[1:])'
if unshare --map-root-user --net python3 -c "$loopback" true 2>/dev/null; then
  # Every user is root in there, so Open MPI's folder for root cannot be in the shared /tmp.
  TMPDIR="${TMPDIR:-/tmp}/meshwright-mpirun-$(id -u)"
  export TMPDIR
  mkdir -p "$TMPDIR"
  exec unshare --map-root-user --net python3 -c "$loopback" "$@"
fi
exec "$@"
