package controlplane

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// bare gives a finder an empty checkout and a PATH of one empty directory.
// Scripts stand in for the installers, so nothing is downloaded.
func bare(t *testing.T) (f finder, path string) {
	f, path = finder{root: t.TempDir(), progress: io.Discard}, t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(f.root, "tools"), 0o700))
	t.Setenv("PATH", path)
	t.Setenv("KUBEBUILDER_ASSETS", "")
	return f, path
}

func script(t *testing.T, dir, name, body string) string {
	path := filepath.Join(dir, name)
	require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\nPATH=/bin:/usr/bin\n"+body+"\n"), 0o700))
	return path
}

func TestAssetsComeBeforePathAndKeepTheirKubectl(t *testing.T) {
	f, path := bare(t)
	found, err := f.kubernetes(t.Context())
	require.Error(t, err, "%v", found)

	onPath := binaries{apiServer: script(t, path, "kube-apiserver", ""), kubectl: script(t, path, "kubectl", "")}
	found, err = f.kubernetes(t.Context())
	require.NoError(t, err)
	assert.Equal(t, onPath, found)

	assets := t.TempDir()
	t.Setenv("KUBEBUILDER_ASSETS", assets)
	_, err = f.kubernetes(t.Context())
	assert.EqualError(t, err, "KUBEBUILDER_ASSETS is set, but "+assets+" has no kube-apiserver")

	inAssets := binaries{apiServer: script(t, assets, "kube-apiserver", ""), kubectl: script(t, assets, "kubectl", "")}
	found, err = f.kubernetes(t.Context())
	require.NoError(t, err)
	assert.Equal(t, inAssets, found)
}

func TestCondaInstallsOnceAndAFailedInstallerYieldsToTheNext(t *testing.T) {
	f, path := bare(t)
	script(t, path, "micromamba", "exit 1")
	conda := script(t, path, "conda", `mkdir -p "$5/bin" && touch "$5/bin/kube-apiserver" "$5/bin/kubectl"`)
	for range 2 {
		found, err := f.kubernetes(t.Context())
		require.NoError(t, err)
		assert.Equal(t, f.cache("conda", "bin", "kube-apiserver"), found.apiServer)
		require.NoError(t, os.RemoveAll(conda))
	}
}

func TestOneMessageSaysWhatToInstall(t *testing.T) {
	f, path := bare(t)
	script(t, path, "mamba", "echo the network is down >&2; exit 1")
	_, err := f.kubernetes(t.Context())
	for _, want := range []string{"install micromamba", "KUBEBUILDER_ASSETS", "the network is down", "setup-envtest"} {
		assert.ErrorContains(t, err, want)
	}
}
