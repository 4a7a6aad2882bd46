package crcache_test

import (
	"log"

	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/setpoint/setpoint/controllerruntime/crcache"
)

func ExampleNew() {
	mgr, err := manager.New(config.GetConfigOrDie(), manager.Options{
		NewCache: crcache.New,
	})
	if err != nil {
		log.Fatal(err)
	}
	// Add the controllers as before.
	if err := mgr.Start(signals.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}
