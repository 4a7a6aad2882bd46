// Package controlplane runs etcd and kube-apiserver on loopback, for the demo,
// the end-to-end tests and the benchmarks.
//
// There is no kubelet and no controller manager: pods never run, owner
// references are not collected, and a deleted namespace stays Terminating.
//
// etcd is built from the tools module, since packaged versions are too old for
// streaming lists. kube-apiserver and kubectl come from the first of:
//
//  1. the directory that KUBEBUILDER_ASSETS names;
//  2. PATH;
//  3. conda-forge, through micromamba, mamba or conda;
//  4. setup-envtest (this last step is untested).
//
// Builds and downloads are kept in the checkout's .cache directory. On Linux
// the servers die with the process that started them, even if it is killed.
// SETPOINT_SERVER_CORES, if set, is the number of cores that each server may use.
package controlplane
