package rbac

import (
	"errors"
	"fmt"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/internal/manifest"
)

// alreadyRead holds the result of each call of Read, since a scenario is run hundreds of times.
var alreadyRead sync.Map // from a manifest's text to []rbacv1.PolicyRule

// Read returns the rules of all Roles and ClusterRoles in a manifest. They must not be changed.
func Read(data []byte) (rules []rbacv1.PolicyRule, _ error) {
	if known, ok := alreadyRead.Load(string(data)); ok {
		return known.([]rbacv1.PolicyRule), nil
	}
	objects, err := manifest.Decode(data)
	if err != nil {
		return nil, err
	}
	for _, obj := range objects {
		if kind := obj.GroupVersionKind(); kind.Group != rbacv1.GroupName || kind.Kind != "Role" && kind.Kind != "ClusterRole" {
			continue
		}
		var role rbacv1.ClusterRole // it has all the fields of a Role
		if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(obj.Object, &role, true); err != nil {
			return nil, fmt.Errorf("%s %s: %w", obj.GetKind(), obj.GetName(), err)
		}
		rules = append(rules, role.Rules...)
	}
	if len(rules) == 0 {
		return nil, errors.New("it holds no Role or ClusterRole with rules")
	}
	alreadyRead.Store(string(data), rules)
	return rules, nil
}
