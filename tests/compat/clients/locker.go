// Go's clients, behind the steps that remote.py describes.
package main

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/FZambia/sentinel"
	redigo "github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"
	goredis "gopkg.in/redis.v5"
)

const (
	ttl     = 600 * time.Second
	timeout = 2 * time.Second
)

var (
	password = os.Getenv("LOCK_PASSWORD")
	script   = os.Getenv("RELEASE_SCRIPT")
)

type locker func(step, name string) (bool, error)

// Redigo gets its other modes from the two packages that its README names.
func withRedigo(mode string, addresses []string) locker {
	options := []redigo.DialOption{redigo.DialPassword(password), redigo.DialReadTimeout(timeout)}
	dial := func(address string) (redigo.Conn, error) {
		return redigo.Dial("tcp", address, options...)
	}
	sentinels := &sentinel.Sentinel{Addrs: addresses, MasterName: "leasehold", Dial: dial}
	pool := &redigo.Pool{MaxIdle: 1, Dial: func() (redigo.Conn, error) {
		if mode == "plain" {
			return dial(addresses[0])
		}
		leader, err := sentinels.MasterAddr()
		if err != nil {
			return nil, err
		}
		return dial(leader)
	}}
	release := redigo.NewScript(1, script)
	return func(step, name string) (bool, error) {
		var connection redigo.Conn
		if mode == "cluster" {
			// This redisc asks only masters for the slots, so one that it kept would stay with a dead one.
			cluster := &redisc.Cluster{StartupNodes: addresses, DialOptions: options}
			if err := cluster.Refresh(); err != nil {
				return false, err
			}
			connection = cluster.Get()
			if err := redisc.BindConn(connection, name); err != nil {
				return false, err
			}
		} else {
			connection = pool.Get()
		}
		defer connection.Close()
		if step == "release" {
			return redigo.Bool(release.Do(connection, name, "me"))
		}
		reply, err := connection.Do("SET", name, "me", "NX", "PX", ttl.Milliseconds())
		return reply != nil, err
	}
}

func withGoRedis(mode string, addresses []string) locker {
	client := goredis.NewClient(&goredis.Options{Addr: addresses[0], Password: password})
	if mode == "sentinel" {
		options := goredis.FailoverOptions{MasterName: "leasehold", SentinelAddrs: addresses}
		client = goredis.NewFailoverClient(&options)
	}
	release := goredis.NewScript(script)
	return func(step, name string) (bool, error) {
		if step == "take" {
			return client.SetNX(name, "me", ttl).Result()
		}
		count, err := release.Run(client, []string{name}, "me").Result()
		return count == int64(1), err
	}
}

func main() {
	var addresses []string
	for _, port := range os.Args[3:] {
		addresses = append(addresses, "127.0.0.1:"+port)
	}
	clients := map[string]func(string, []string) locker{"redigo": withRedigo, "go-redis-5": withGoRedis}
	act := clients[os.Args[1]](os.Args[2], addresses)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		step, name, _ := strings.Cut(lines.Text(), " ")
		if done, err := act(step, name); err != nil {
			fmt.Printf("%q\n", err)
		} else {
			fmt.Println(done)
		}
	}
}
