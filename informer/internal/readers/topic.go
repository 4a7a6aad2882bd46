package readers

import "hash/maphash"

// A topic is a property that can be read off an object, such as its name or one of
// its labels. Subscriptions are filed under topics. A change looks up the few topics
// of its object, so its cost does not depend on how many keys track other things.
//
// For example, a list of app=web in namespace shop is filed under the label value (shop,
// app, web). A change to a Pod in shop looks up its name, its namespace, each of its
// labels and each of its index values, and finds that list under one of them. The selector
// is then tested in full.
//
// Each owner has several subscriptions, so a topic is kept as a hash, which is an eighth of the
// size. Its seed is random, so two topics are confused with a chance of 1 in 2^64.
type topic uint64

var seed = maphash.MakeSeed()

// A property is what a topic stands for.
type property struct {
	kind       topicKind
	index      int
	namespace  string
	key, value string
}

func (p property) topic() topic { return topic(maphash.Comparable(seed, p)) }

type topicKind int

const (
	topicName       topicKind = iota // the object is called key
	topicNamespace                   // it is in the namespace, or in any if that is empty
	topicLabel                       // it has the label key
	topicLabelValue                  // it has the label key, with this value
	topicIndexValue                  // the index gives this value for it
	topicSynced                      // not of an object: the namespace can now be read
)
