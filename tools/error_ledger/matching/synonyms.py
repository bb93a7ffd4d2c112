"""Synonyms in error messages, in English and Chinese.

Each line is one synonym group, named after its first word. English words are in their base form. A word with two
meanings is listed in two groups.
"""

from functools import cache

_SYNONYM_GROUPS = """
missing absent lack nonexistent notfound enoent unknown unrecognized unrecognised locate find found \
  找不到 未找到 没找到 不存在 缺少 缺失 没有 未知 无法识别 不认识 没装 未安装 丢失 无法找到
refuse reject restrict deny denial decline forbid forbidden block prohibit disallow bar econnrefused \
  拒绝 被拒 禁止 不允许 拦截 不让 不接受 驳回
permission privilege right eacces eperm access unauthorized authorize authorization permit 权限 无权 授权 越权 访问
invalid illegal wrong incorrect bad malformed broken garble mangle unparseable \
  无效 非法 不合法 有误 不正确 不对 格式错误 写错 填错
corrupt corruption damage malformed broken 损坏 坏了 破损
expire expiry expiration stale lapse revoke outdated 过期 失效 到期 吊销
login logout signin sign authenticate authentication auth oauth credential unauthenticated unauthorized relogin \
  登录 登陆 登出 认证 鉴权 身份 凭证 凭据 令牌
key apikey secret token 密钥 秘钥 令牌
password passphrase 密码 口令
account organization organisation org workspace tenant 账号 账户 帐号 帐户 组织 租户
user username 用户
suspend ban disable deactivate terminate 封禁 封号 停用 禁用 冻结 被封
region country territory location geographic geo 地区 区域 国家 地域
quota allowance usage allocation budget 额度 配额 用量 限额 使用量 资源包
limit cap maximum max ceiling threshold 上限 限制 最大 最多
exceed over beyond overflow surpass past 超过 超出 超限 溢出 超了
exhaust spent deplete insufficient enough burn 用完 耗尽 不足 不够 用尽 用光 没了 花完
throttle rate ratelimit rpm tpm qps burst frequent frequency pace 限流 限速 频率 频繁 太快 过快 速率
concurrency concurrent parallel simultaneous simultaneously 并发 并行 同时
balance credit fund prepaid money afford recharge topup arrearage 余额 充值 欠费 没钱 积分 点数
pay payment billing bill card invoice overdue paid spend spending cost 付费 付款 支付 账单 扣费 欠费 续费 消费 费用 计费
subscription subscribe plan tier membership pro seat 订阅 套餐 会员
free trial 免费 试用
daily day today midnight tpd rpd 每日 每天 今日 今天 当天 当日
weekly week 每周 本周 一周
monthly month 每月 本月 当月
hour hourly 小时
minute rpm tpm 分钟
reset renew refill refresh 重置 刷新 恢复
wait later pause backoff 等待 稍后 稍候
retry reconnect reattempt 重试 重连
overload busy capacity demand congest saturate load peak 过载 繁忙 太忙 负载 拥挤 饱和 高峰 访问量过大
unavailable outage down offline unreachable 不可用 宕机 挂了 没启动 未启动 离线
server backend upstream service 服务器 服务端 服务 后端 上游
gateway relay router proxy 网关 中转 转发
channel distributor 渠道 分组
proxy vpn socks 代理 梯子
internal 内部
timeout etimedout deadline slow hang hung stall stuck freeze frozen idle unresponsive \
  超时 卡住 卡死 无响应 没反应 太慢 很慢 挂起 不动
connect connection reach unreachable listen socket econnrefused 连接 连不上 连上 连通 监听
disconnect drop close interrupt abort econnreset epipe cut sever midway halfway 断开 中断 断了 掉线 断流 关闭 断连 中途
network internet offline firewall 网络 联网 断网 防火墙
dns resolve resolution hostname getaddrinfo enotfound domain lookup 域名 解析 主机名
certificate cert tls ssl x509 ca https 证书 自签名
trust verify verification untrusted distrust 信任 校验 验证
port address eaddrinuse bind 端口 地址
occupy taken already eaddrinuse busy hold held 占用 占着 被占
lock deadlock 锁定 加锁 锁住 锁文件 死锁 被锁 占着
stream streaming sse chunk 流式 数据流
request call 请求 调用
response reply answer output completion respond 响应 回复 回答 输出 返回
input prompt 输入 提示词
context window 上下文 窗口
conversation session thread chat history transcript 会话 对话 历史 聊天
compact compaction summarize summarise summary shrink compress condense 压缩 总结 摘要
large long big huge oversize enormous length size giant 太长 过长 超长 太大 过大 长度 大小 很大
small short tiny 太小 过小 太短
truncate cut incomplete unfinished partial 截断 不完整 一半
empty blank nothing null none zero silent silently 为空 空白 空的 空内容 空响应
token 令牌 词元
model llm 模型
tool function 工具 函数
parameter param argument arg option flag field 参数 选项 字段
schema definition 定义 结构
parse deserialize decode syntax unmarshal 解析 反序列化 语法 解码
format 格式
encoding unicode utf codec charset gbk ascii surrogate character emoji 编码 乱码 字符
unsupported support incompatible compatible 不支持 支持 不兼容 兼容
deprecate retire withdraw decommission discontinue sunset remove 下线 废弃 弃用 下架 停止服务
version release 版本
old outdated older newer upgrade update recent latest 太旧 过旧 太老 过低 太低 升级 更新 旧版 新版
mismatch differ different disagree inconsistent conflict 不匹配 不一致 对不上
conflict clash collide 冲突
duplicate twice repeat unique already 重复 两次 已存在
modify alter change edit tamper 修改 改动 编辑 改完 更改
thinking reasoning think thought 思考 推理 思维链
signature 签名
image screenshot picture photo vision png jpeg multimodal 图片 图像 截图 视觉 多模态
pdf document attachment 文档 附件
filter moderation safety sensitive policy inappropriate unsafe censor flag violate violation guardrail inspection \
  敏感 审核 违规 不安全 过滤 风控 审查 合规
privacy private 隐私
install installation reinstall installer setup 安装 重装 装不上
download fetch pull 下载 拉取
upload push publish 上传 推送 发布
module package library dependency import sdk 模块 依赖 导入 软件包
command executable binary program cli cmdlet 命令 可执行 程序 二进制
execute run spawn launch invoke executable 执行 运行
start startup launch boot spawn initialize init handshake 启动 初始化 握手 起不来
stop exit quit die crash kill terminate abort panic 退出 崩溃 停止 闪退 终止 杀掉 被杀 挂掉
restart reboot 重启
resume continue restore 恢复 继续
loop repeat forever endless again 循环 反复 一直
turn step iteration round recursion 轮次 步数 轮数 回合 迭代
subagent agent teammate 子代理 智能体
hook 钩子
plugin extension 插件 扩展
sandbox seatbelt landlock bwrap 沙箱 沙盒
approval approve confirm consent 审批 批准 确认
root superuser sudo administrator admin 管理员 超级用户
shell bash zsh powershell cmd terminal tty 终端 命令行
script 脚本
path 路径
file 文件
directory folder dir cwd 目录 文件夹
symlink link symbolic 链接 软链接
config configuration setting configure toml yaml 配置 设置
environment env variable 环境变量 环境 变量
disk space storage enospc device 磁盘 硬盘 空间 存储
full 已满 满了
memory ram oom heap enomem vram allocate 内存 显存
gpu cuda vram nvidia 显卡 显存
cpu processor avx instruction architecture arch platform 处理器 指令集 架构 平台
watch watcher inotify 监视 监听
descriptor emfile ulimit handle 句柄 描述符
read readable open 读取 打开
write writable save overwrite readonly 写入 保存 只读 覆盖 写不
delete remove unlink 删除 删掉
create mkdir 创建 新建
database db sql sqlite postgres postgresql psql mysql 数据库
postgres postgresql psql psycopg pg
table column migrate migration 数据表 迁移
cache redis 缓存
container docker podman 容器
mirror registry index 镜像 镜像源
daemon 守护进程
process pid 进程
repository repo git 仓库
branch 分支
worktree 工作树
checkout 检出 签出
owner ownership own 所有者 属主 归属
embedding embed vector 向量 嵌入
dimension dimensionality 维度 尺寸
template jinja 模板
batch bulk 批量 批次
array list 数组 列表
encrypt decrypt encryption 加密 解密
official 官方
weight checkpoint gguf 权重
identifier id 标识
alternate interleave consecutive successive 交替 连续
commit 提交
merge rebase 合并 变基
remote origin 远程 远端
protect protection 保护
email identity author 邮箱 身份
build compile compiler make makefile gcc 构建 编译 打包
linker link ld undefined symbol 链接 符号
header 头文件 请求头
newline crlf lf eol 换行
indent indentation tab separator whitespace 缩进 空格 制表符
test pytest fixture 测试
browser chromium chrome playwright puppeteer 浏览器
display headless gui 图形界面 显示器
local localhost machine 本地 本机
endpoint url api 接口 端点
html page webpage 网页 页面
message 消息
content text 内容 文本
role 角色
order sequence 顺序
result 结果
temperature 温度
search 搜索 检索
clock time 时间 时钟
name 名称 名字
client 客户端
deploy deployment 部署
switch fallback 切换 回退 换成
python pip venv virtualenv conda 虚拟环境
node nodejs javascript npm js
windows win32 powershell
macos mac darwin
claude anthropic
openai chatgpt gpt codex
gemini google vertex 谷歌
bedrock aws amazon 亚马逊
azure microsoft 微软
glm zhipu zai bigmodel 智谱
kimi moonshot 月之暗面
qwen dashscope alibaba aliyun 通义 千问 阿里云 百炼
deepseek 深度求索
doubao volcengine ark 豆包 火山
"""

# The C library's message for each errno. Python and shells print the message, and Node.js prints the name.
ERRNO_WORDS = {
    "E2BIG": "argument list too long",
    "EACCES": "permission denied",
    "EADDRINUSE": "address already in use",
    "EAI_AGAIN": "temporary failure in name resolution",
    "EBUSY": "resource busy",
    "ECONNREFUSED": "connection refused",
    "ECONNRESET": "connection reset by peer",
    "EEXIST": "file exists",
    "EHOSTUNREACH": "no route to host",
    "EISDIR": "is a directory",
    "EMFILE": "too many open files",
    "ENAMETOOLONG": "file name too long",
    "ENETUNREACH": "network is unreachable",
    "ENOENT": "no such file or directory",
    "ENOEXEC": "exec format error",
    "ENOMEM": "cannot allocate memory",
    "ENOSPC": "no space left on device",
    "ENOTDIR": "not a directory",
    "ENOTEMPTY": "directory not empty",
    "ENOTFOUND": "name or service not known",
    "EPERM": "operation not permitted",
    "EPIPE": "broken pipe",
    "EROFS": "read-only file system",
    "ETIMEDOUT": "connection timed out",
    "EXDEV": "invalid cross-device link",
}
MAX_CHINESE_WORD_LENGTH = 5


@cache
def get_synonym_groups_by_word() -> dict[str, tuple[str, ...]]:
    """Return the synonym groups of each word. Group names start with `~` so that they cannot collide with a term."""
    groups_by_word: dict[str, tuple[str, ...]] = {}
    for line in _SYNONYM_GROUPS.strip().split("\n"):
        words = line.split()
        group = (f"~{words[0]}",)
        for word in words:
            groups_by_word[word] = groups_by_word[word] + group if word in groups_by_word else group
    return groups_by_word
