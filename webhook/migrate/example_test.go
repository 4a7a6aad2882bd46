package migrate_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/webhook/migrate"
)

func ExampleRun() {
	ctx, client := context.Background(), newServer(3).client() // dynamic.NewForConfig, in earnest

	report, err := migrate.Run(ctx, client, "widgets.shop.example", migrate.Options{
		Dependents: []schema.GroupVersionResource{{Version: "v1", Resource: "configmaps"}},
		Settle:     time.Millisecond, // leave this out in a real cluster
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d objects are stored in %s, and %v can be removed\n", report.Objects, report.StorageVersion, report.Trimmed)
	// Output: 3 objects are stored in v2, and [v1] can be removed
}
