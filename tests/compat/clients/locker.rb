# redis-rb, behind the steps that remote.py describes.
require "redis"

TTL = 600
_library, mode, *ports = ARGV
password = ENV.fetch("LOCK_PASSWORD").then { |text| text unless text.empty? }
nodes = ports.map { |port| { host: "127.0.0.1", port: Integer(port), password: password }.compact }
target = {
  "plain" => nodes.first,
  "sentinel" => { url: "redis://leasehold", sentinels: nodes, role: :master },
  "cluster" => { cluster: nodes }
}.fetch(mode)
client = Redis.new(timeout: 2, password: password, **target)

$stdout.sync = true
$stdin.each_line do |line|
  step, name = line.split
  if step == "take"
    puts client.set(name, "me", nx: true, ex: TTL)
  else
    puts client.eval(ENV.fetch("RELEASE_SCRIPT"), keys: [name], argv: ["me"]) == 1
  end
rescue Redis::BaseError => e
  puts e.inspect.tr("\n", " ")
end
